declare module "feedweir:plugin/log@1.1.0" {
  export function log(level: "debug" | "info" | "warn" | "error", message: string): void;
}

declare module "feedweir:plugin/lookup@1.1.0" {
  export type Body = { tag: "text"; val: string } | { tag: "bytes"; val: Uint8Array };
  export type Reply = { status: number; contentType: string | null; body: Body };
  export function get(server: "fetch" | "destination", path: string): Reply;
}

declare var console: Record<"debug" | "log" | "info" | "warn" | "error", (...values: unknown[]) => void>;

/** The bundler gives each line of the bundle its file and line here, unless those are the SDK's. */
declare var FEEDWEIR_PLACES: (string | 0)[];
