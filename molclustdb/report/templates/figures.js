const PNG_SCALE = 3;

/** Create a `tag` element. Strings in `children` become text nodes; falsy children other than 0 are skipped. */
function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

/** Download the SVG inside `figure` as a file in `format`, which is "svg" or "png". */
async function downloadFigure(figure, format) {
  const svg = new XMLSerializer().serializeToString(figure.querySelector("svg"));
  let href = "data:image/svg+xml;charset=utf-8," + encodeURIComponent(svg);
  if (format === "png") {
    const image = createElement("img", { src: href });
    await image.decode();
    const canvas = createElement("canvas", { width: PNG_SCALE * image.width, height: PNG_SCALE * image.height });
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    href = canvas.toDataURL();
  }
  createElement("a", { href, download: `${figure.dataset.name}.${format}` }).click();
}

for (const figure of document.querySelectorAll("figure")) {
  const buttons = ["svg", "png"].map((format) =>
    createElement(
      "button",
      { title: "Save this figure", onclick: () => downloadFigure(figure, format) },
      format.toUpperCase(),
    ),
  );
  figure.querySelector("figcaption").append(createElement("span", { className: "download-buttons" }, ...buttons));
}
