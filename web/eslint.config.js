// .ci/dashboard installs the linter under target/, and its packages are looked for there.
import { createRequire } from "node:module";

const require = createRequire(new URL("../target/dashboard/", import.meta.url));
const globals = require("globals");

export default [
  require("@eslint/js").configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: "Text must stay text: use h()." })),
      ],
    },
  },
  { files: ["assets/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**", "*.js"], languageOptions: { globals: globals.node } },
];
