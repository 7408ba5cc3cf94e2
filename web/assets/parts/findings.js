// What the doctor finds, worst first, each with its evidence and its remedy.

import { h } from "../lib/dom.js";
import { links } from "../lib/route.js";
import { badge, command, notUpdated, notice } from "./basics.js";

/** How many findings are shown. The rest are folded, so that the graph stays in sight. */
const SHOWN = 3;

/** @param {Finding} finding @returns {Tone} */
export const toneOf = ({ severity }) => (severity === "critical" ? "bad" : severity === "warning" ? "warn" : "info");

/** The doctor puts names between backticks. @param {string} text */
const prose = (text) => text.split(/`([^`]*)`/).map((piece, index) => (index % 2 ? h("code", null, piece) : piece));

/** @param {{value: Diagnosis | null, error: string}} doctor @param {string} [name] of the topology whose page this is */
export function findingsView({ value, error }, name) {
  if (!value) return error && notice("plain", `The doctor has no answer: ${error}`);
  const all = value.findings.map((finding) => findingView(finding, name));
  const gaps = [...value.unjudged, ...value.incomplete];
  /** @param {Tone} tone @param {Child} text */
  const verdict = (tone, text) => h("p.verdict", { class: tone }, h("strong", null, "Doctor"), " ", text);
  return h("section.findings", { "aria-label": "Doctor" },
    notUpdated(error),
    all.length + gaps.length === 0 && !error && verdict("good", "Nothing wrong found."),
    all.slice(0, SHOWN),
    all.length > SHOWN && h("details", { key: "rest" }, h("summary", null, `${all.length - SHOWN} more from the doctor`), all.slice(SHOWN)),
    gaps.length > 0 && verdict("plain", [prose(gaps[0]), gaps.length > 1 && `, and ${gaps.length - 1} more like this`]));
}

/** @param {Finding} finding @param {string} [name] */
function findingView(finding, name) {
  const { kind, topology, component } = finding;
  return h("article.finding", { key: `${kind} ${topology} ${component}`, class: toneOf(finding) },
    h("header", null, badge(finding.severity, toneOf(finding)), h("h3", null, prose(finding.summary)),
      topology && !name && h("a.name", { href: links.topology(topology) }, topology),
      topology && component && h("a.name", { href: links.component(name ?? topology, component) }, component)),
    h("ul", null, finding.evidence.map((line) => h("li", null, prose(line)))),
    h("div.remedy", null, h("p", null, prose(finding.remedy)), finding.command && command(`${finding.command} --cluster ${location.host}`)));
}
