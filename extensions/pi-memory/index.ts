// What `pi install` loads. Pi lists an extension under the name of its folder.
export { default } from "../../src/pi_memory/extension/index.ts";
