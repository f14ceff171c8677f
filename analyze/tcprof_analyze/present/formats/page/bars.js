for (const chart of document.querySelectorAll(".bars")) {
  const { depths, longest, rows } = JSON.parse(chart.dataset.bars);
  const slider = chart.querySelector("input");
  const percent = (ns) => `${(100 * Math.max(ns, 0)) / longest}%`;
  const draw = () => {
    chart.querySelector("output").textContent = depths[slider.value];
    chart.querySelectorAll(".row").forEach((row, index) => {
      const [value, low, high, words] = rows[slider.value][index] ?? [0, 0, 0, "not timed"];
      row.querySelector(".bar").style.width = percent(value);
      row.querySelector(".interval").style.left = percent(low);
      row.querySelector(".interval").style.width = percent(high - Math.max(low, 0));
      row.querySelector(".value").textContent = words;
    });
  };
  slider.addEventListener("input", draw);
  draw();
}
