declare module "feedweir:plugin/log@1.1.0" {
  export function log(level: "debug" | "info" | "warn" | "error", message: string): void;
}

declare var console: Record<"debug" | "log" | "info" | "warn" | "error", (...values: unknown[]) => void>;
