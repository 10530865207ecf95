// A click on a source line, a line of code or a mark of the timeline shows all three for that source line.
document.addEventListener("click", ({ target }) => {
  const clicked = target.closest("[data-line]");
  const line = clicked && !clicked.classList.contains("chosen") ? clicked.dataset.line : null;
  document.body.classList.toggle("choosing", line !== null);
  for (const element of document.querySelectorAll("[data-line]")) {
    element.classList.toggle("chosen", element.dataset.line === line);
  }
  for (const listing of document.querySelectorAll(".listing")) {
    const first = listing.querySelector(".chosen");
    if (first && !listing.contains(clicked)) listing.scrollTop = first.offsetTop - 40;
  }
});
