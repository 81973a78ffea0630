# shellcheck shell=bash
# The tools that build and check the JavaScript starters, and the FHIR server and the accessibility checker for the tests.

install_js() {
  local folder=${tools:?}/starter-js
  local wanted=(@bytecodealliance/jco@1.42.0 eslint@10.17.0 @eslint/js@10.0.1 typescript@7.1.2
    @medplum/fhir-router@4.5.2 @medplum/core@4.5.2 pg@8.23.1 axe-core@4.14.1)
  install_node
  if [ "$(cat "$folder/installed.txt" 2>/dev/null)" != "${wanted[*]}" ]; then
    echo "tests/run: installing with npm into $folder: ${wanted[*]}"
    rm -rf "$folder"
    mkdir -p "$folder/path"
    npm install --prefix "$folder" --save-exact --ignore-scripts --no-audit --no-fund --loglevel=error \
      "${wanted[@]}" >/dev/null || give_up "npm could not install ${wanted[*]}"
    cat >"$folder/eslint.config.mjs" <<'END'
import js from "@eslint/js";
export default [js.configs.recommended, { languageOptions: { globals: { console: "readonly" } } }];
END
    # Only the build tool goes on PATH, and not the programs of all that it depends on.
    ln -s ../node_modules/.bin/jco "$folder/path/"
    echo "${wanted[*]}" >"$folder/installed.txt"
  fi
  export PATH=$folder/path:$PATH FEEDWEIR_TEST_NODE_MODULES=$folder/node_modules
}

# Debian 12 and Ubuntu 24.04 have Node.js 18, which is too old for these tools.
install_node() {
  local is_recent='const [major, minor] = process.versions.node.split(".").map(Number);
    process.exit(minor >= ({ 20: 19, 22: 13 }[major] ?? (major >= 24 ? 0 : Infinity)) ? 0 : 1)'
  if has npm && node -e "$is_recent" 2>/dev/null; then
    return 0
  fi
  conda_install node nodejs=22 ||
    give_up "Node.js with npm is missing or too old: install version 20.19, 22.13, 24 or later, or micromamba"
  export PATH=${tools:?}/node/bin:$PATH
}

install_ts() { install_js; }

# lint_ts DIR: its SDK is JavaScript's, and its plugin.ts has the text of plugin.js.
lint_ts() { "${tools:?}/starter-js/node_modules/.bin/tsc" --project "$1"; }

# lint_js DIR
lint_js() (
  local folder=${tools:?}/starter-js
  cd "$1" &&
    "$folder/node_modules/.bin/eslint" --config "$folder/eslint.config.mjs" --max-warnings 0 plugin.js sdk &&
    "$folder/node_modules/.bin/tsc" --project jsconfig.json --checkJs --strict --noEmit
)
