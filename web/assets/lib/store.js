// Settings that outlive a reload. A browser that forbids storage keeps them until then.

/** @type {Map<string, string | null>} */
const fallback = new Map();

/** @param {string} name */
export function readSetting(name) {
  try {
    return sessionStorage.getItem(`storm.${name}`) ?? localStorage.getItem(`storm.${name}`);
  } catch {
    return fallback.get(name) ?? null;
  }
}

/**
 * Stores a setting, or removes it for null. Unless it is `lasting`, it ends with the tab.
 * @param {string} name @param {string | null} value @param {boolean} [lasting]
 */
export function writeSetting(name, value, lasting = true) {
  try {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(`storm.${name}`);
    if (value !== null) (lasting ? localStorage : sessionStorage).setItem(`storm.${name}`, value);
  } catch {
    fallback.set(name, value);
  }
}
