/** @file Light or dark: the system's choice, unless the user has made one. */

const THEMES = ["auto", "dark", "light"];
const CHOICE = "strandlog-theme";

/** @param {HTMLElement} button each press of it picks the next */
export function offerThemes(button) {
  let place = Math.max(0, THEMES.indexOf(localStorage.getItem(CHOICE) ?? ""));
  const apply = () => {
    document.documentElement.dataset.theme = THEMES[place];
    button.textContent = `Theme: ${THEMES[place]}`;
  };
  button.addEventListener("click", () => {
    place = (place + 1) % THEMES.length;
    localStorage.setItem(CHOICE, THEMES[place]);
    apply();
  });
  apply();
}
