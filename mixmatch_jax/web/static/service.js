const form = document.querySelector("form");
const answer = document.querySelector("pre");

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    const response = await fetch("/predict/upload", { method: "POST", body: new FormData(form) });
    answer.textContent = JSON.stringify(await response.json(), null, 2);
  } catch {
    answer.textContent = "The server cannot be reached.";
  }
  answer.hidden = false;
});
