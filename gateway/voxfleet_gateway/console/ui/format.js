const LANGUAGES = new Intl.DisplayNames("en", { type: "language" });

/** As in 3:07 or 1:03:07. */
export function clock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(
    Math.floor,
  );
  const two = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${two(minutes)}:${two(rest)}` : `${minutes}:${two(rest)}`;
}

/** As in 420 ms or 3.1 s. */
export function elapsed(ms) {
  return ms < 999.5 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

export function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function languageName(code) {
  try {
    return LANGUAGES.of(code.replace("_", "-"));
  } catch {
    return code;
  }
}
