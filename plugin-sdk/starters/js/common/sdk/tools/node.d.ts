// The tools in this folder run in Node.js, whose types a plugin must not see.
declare module "node:child_process";
declare module "node:fs";
declare module "node:module";
declare module "node:path";
declare module "node:process";
declare module "node:url";
