// Say where a table or a figure goes on beyond the window.
const overflow = new ResizeObserver(entries => {
  for (const { target } of entries) target.classList.toggle("cut", target.scrollWidth > target.clientWidth + 1);
});
for (const box of document.querySelectorAll(".table, .picture")) overflow.observe(box);

// A preview, such as MLflow's, shows this page without the files beside it.
if (window !== top) document.body.classList.add("preview");
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", event => {
    if (window === top) return;
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  });
}
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach(part => (part.open = true)));
