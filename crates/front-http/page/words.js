// Words, numbers and times in the reader's language. English is its own key.

import { zh } from "./zh.js";

export const isChinese = (localStorage.getItem("language") ?? navigator.language).startsWith("zh");
const locale = isChinese ? "zh-CN" : "en";

/** @type {(text: string, values?: Record<string, unknown>) => string} */
export const fill = (text, values = {}) => text.replace(/\{(\w+)\}/g, (_, name) => String(values[name] ?? ""));

/** @type {(english: string, values?: Record<string, unknown>) => string} */
export const t = (english, values) => fill((isChinese && zh[english]) || english, values);

export const count = new Intl.NumberFormat(locale, { maximumFractionDigits: 0 }).format;
export const brief = new Intl.NumberFormat(locale, { notation: "compact", maximumFractionDigits: 1 }).format;

/** @type {(perSecond: number) => string} */
export const rate = (perSecond) => t("{count}/s", { count: perSecond < 10 ? brief(perSecond) : count(perSecond) });

/** @type {(size: number) => string} */
export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${Number((size / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {(ms: number) => string} */
export function span(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return t("{count} s", { count: seconds || (ms > 0 ? "< 1" : 0) });
  if (seconds < 7200) return t("{count} min", { count: Math.round(seconds / 60) });
  if (seconds < 172_800) return t("{count} h", { count: Math.round(seconds / 3600) });
  return t("{count} d", { count: Math.round(seconds / 86_400) });
}

/** @type {(timeMs: number) => string} */
export const relative = (timeMs) =>
  timeMs > Date.now() + 500
    ? t("in {span}", { span: span(timeMs - Date.now()) })
    : t("{span} ago", { span: span(Date.now() - timeMs) });

/**
 * Such as `2026-12-25 09:30:00.123`, in the reader's time zone.
 * @type {(timeMs: number) => string}
 */
export function moment(timeMs) {
  const local = new Date(timeMs - new Date(timeMs).getTimezoneOffset() * 60_000);
  return Number.isNaN(local.getTime()) ? String(timeMs) : local.toISOString().replace("T", " ").slice(0, -1);
}
