// Every count is a button whose data attributes say which rows it stands for. This lists them in the dialog.
{
  const PAGE = 50;
  const dialog = document.getElementById("rows");
  const part = (name) => document.getElementById(`rows-${name}`);
  const whole = (count) => count.toLocaleString("en-US");
  let data, columns, chosen, expected, sorting, most;

  const element = (tag, text = "", className = "") =>
    Object.assign(document.createElement(tag), { textContent: text, className });

  const load = async () => {
    const bytes = Uint8Array.from(atob(part("data").dataset.gzip), (char) => char.charCodeAt(0));
    data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
    const own = data.columns;
    columns = [
      { title: "Input", value: (n) => data.shown[n]?.text ?? "", input: true },
      { title: "Row", value: (n) => own.row[n], numeric: true },
      { title: "Label", value: (n) => own.truth?.[n] ?? data.names[own.label[n]] },
      { title: "Answer", value: (n) => own.answer?.[n] ?? data.names[own.predicted[n]], answer: true },
      own.confidence && { title: "Confidence", value: (n) => own.confidence[n], numeric: true, text: (share) => `${(100 * share).toFixed(1)}%` },
      own.doubt && { title: "Doubt", value: (n) => own.doubt[n], numeric: true, text: (doubt) => doubt.toFixed(2) },
      ...(data.group_names ?? []).map((title, place) => ({ title, value: (n) => own.groups[n][place] })),
      own.file && { title: "File", value: (n) => own.file[n] },
    ].filter(Boolean);
    const head = dialog.querySelector("thead").insertRow();
    for (const column of columns) {
      column.head = head.appendChild(element("th", column.input ? column.title : "", column.numeric ? "num" : ""));
      column.head.scope = "col";
      if (column.input) continue;
      column.head.appendChild(element("button", column.title)).onclick = () => {
        sorting = { column, sign: sorting?.column === column ? -sorting.sign : 1 };
        show(PAGE);
      };
    }
  };

  const wrong = (n) => data.columns.label[n] !== data.columns.predicted[n];
  const has = (numbers, label) => numbers.split(" ").includes(`${label}`);
  const tests = {
    label: (n, label) => data.columns.label[n] === label,
    predicted: (n, predicted) => data.columns.predicted[n] === predicted,
    besides: (n, classes) => !classes.includes(data.columns.predicted[n]),
    wrong: (n) => wrong(n),
    set: (n, name) => Math.floor(data.columns.sets[n] / 2 ** data.set_names.indexOf(name)) % 2,
    group: (n, [column, value]) => data.columns.groups[n][data.group_names.indexOf(column)] === value,
    holds: (n, label) => has(data.columns.classes[n], label),
    alarm: (n, label) => has(data.columns.given[n], label) && !has(data.columns.classes[n], label),
  };

  const picture = (n) => {
    const [label, answer] = columns.slice(2, 4).map((column) => column.value(n));
    const alt = `Row ${data.columns.row[n]}: labelled ${label}, predicted ${answer}`;
    const button = Object.assign(element("button", "", "enlarge"), { type: "button", title: "Enlarge" });
    button.append(Object.assign(element("img"), { src: data.shown[n].picture, alt }));
    return button;
  };

  const line = (n) => {
    const row = element("tr");
    for (const column of columns) {
      const value = column.value(n);
      const mistake = column.answer && wrong(n);
      const text = `${mistake ? "✗ " : ""}${column.text?.(value) ?? value}`;
      const cell = row.appendChild(element("td", text, column.numeric ? "num" : mistake ? "bad" : ""));
      cell.dir = "auto";
      if (!column.input) cell.dataset.title = column.title;
      else if (data.shown[n]?.picture) cell.append(picture(n));
      else if (!data.shown[n]) cell.append(element("span", "no room in this page", "fine"));
    }
    return row;
  };

  const show = (count) => {
    most = count;
    const words = part("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
    const outcome = part("outcome").value;
    const searched = columns.filter((column) => !column.text);
    const matches = (n) => {
      const text = searched.map((column) => column.value(n)).join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    const rows = chosen.filter((n) => (!outcome || wrong(n) === (outcome === "wrong")) && (!words.length || matches(n)));
    for (const column of columns) column.head.removeAttribute("aria-sort");
    if (sorting) {
      const { column, sign } = sorting;
      const compare = column.numeric ? (a, b) => a - b : collator.compare;
      rows.sort((a, b) => sign * compare(column.value(a), column.value(b)));
      column.head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    }
    dialog.querySelector("tbody").replaceChildren(...rows.slice(0, most).map(line));
    part("more").hidden = rows.length <= most;
    const pictured = rows.filter((n) => n < data.shown.length).length;
    const lacking = chosen.length < expected ? ` This page has room for ${whole(chosen.length)} of these ${whole(expected)} rows.` : "";
    const partly = pictured < rows.length ? ` The input is shown for ${whole(pictured)} of them.` : "";
    const rest = lacking || partly ? " predictions.csv, in the run's folder, lists every row." : "";
    part("status").textContent = `Showing ${whole(Math.min(most, rows.length))} of ${whole(rows.length)} rows.${partly}${lacking}${rest}`;
  };

  let loading;
  document.addEventListener("click", async (event) => {
    const button = event.target.closest("button.rows");
    if (!button) return;
    await (loading ??= load());
    const { sort, ...wanted } = JSON.parse(button.dataset.rows);
    const asked = Object.entries(wanted);
    chosen = [...data.columns.row.keys()].filter((n) => asked.every(([name, value]) => tests[name](n, value)));
    expected = Number(button.dataset.count);
    sorting = sort && { column: columns.find((column) => column.title === sort), sign: -1 };
    part("title").textContent = button.title;
    part("filter").value = part("outcome").value = "";
    show(PAGE);
    dialog.showModal();
    dialog.scrollTop = 0;
  });
  part("filter").oninput = part("outcome").onchange = () => show(PAGE);
  part("more").onclick = () => show(most + 4 * PAGE);
}
