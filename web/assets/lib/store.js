// Settings that outlive a reload. A browser that forbids storage keeps them until then.

/** @type {Map<string, string | null>} */
const fallback = new Map();

/** @param {string} name */
export function recall(name) {
  try {
    return sessionStorage.getItem(`storm.${name}`) ?? localStorage.getItem(`storm.${name}`);
  } catch {
    return fallback.get(name) ?? null;
  }
}

/**
 * Null forgets it. Unless it is `lasting`, it ends with the tab.
 * @param {string} name @param {string | null} value @param {boolean} [lasting]
 */
export function keep(name, value, lasting = true) {
  try {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(`storm.${name}`);
    if (value !== null) (lasting ? localStorage : sessionStorage).setItem(`storm.${name}`, value);
  } catch {
    fallback.set(name, value);
  }
}
