// Shows a plot's value under the pointer or the keyboard's cursor, and unfolds everything for print.
// The page is whole without this. It writes only text, so nothing from a pod can become markup.
for (const track of document.querySelectorAll("[data-readings]")) {
  const readings = JSON.parse(track.dataset.readings).flatMap(([text, count]) => Array(count).fill(text));
  const [start, span, isRelative] = JSON.parse(track.dataset.axis);
  const output = track.parentElement.querySelector("output");
  let column = readings.length - 1;
  const show = (wanted) => {
    column = Math.max(0, Math.min(readings.length - 1, wanted));
    const share = (column + 0.5) / readings.length;
    const seconds = start + share * span;
    const date = new Date(seconds * 1000).toISOString().replace("T", " ");
    const time = isRelative ? `${seconds.toFixed(2)}s` : date.slice(span > 43200 ? 5 : 11, 19);
    output.textContent = `${time}  ${readings[column]}`;
    track.style.setProperty("--cursor", `${share * 100}%`);
  };
  const hide = () => {
    output.textContent = "";
    track.style.removeProperty("--cursor");
  };
  const follow = (event) => {
    const box = track.getBoundingClientRect();
    show(Math.floor(((event.clientX - box.left) / box.width) * readings.length));
  };
  track.addEventListener("pointermove", follow);
  track.addEventListener("pointerdown", follow);
  track.addEventListener("pointerleave", () => document.activeElement === track || hide());
  track.addEventListener("focus", () => show(column));
  track.addEventListener("blur", hide);
  track.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (step) {
      event.preventDefault();
      show(column + step * (event.shiftKey ? 10 : 1));
    }
  });
}
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  folded.forEach((each) => (each.open = true));
  addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)), { once: true });
});
