const LANGUAGES = new Intl.DisplayNames("en", { type: "language" });
const MOMENTS = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});

/** As in 3:07 or 1:03:07. */
export function formatClock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(
    Math.floor,
  );
  const two = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${two(minutes)}:${two(rest)}` : `${minutes}:${two(rest)}`;
}

/** As in 420 ms or 3.1 s. */
export function formatElapsed(ms) {
  return ms < 999.5 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

/** An estimate, as in 40 s, 12 min or 1 h 5 min. */
export function formatEstimate(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 59) return `${Math.ceil(seconds)} s`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function percent(fraction) {
  return `${Math.round(100 * fraction)}%`;
}

export function formatDate(unixSeconds) {
  return MOMENTS.format(1000 * unixSeconds);
}

export function pluralise(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function languageName(code) {
  try {
    return LANGUAGES.of(code.replace("_", "-"));
  } catch {
    return code;
  }
}
