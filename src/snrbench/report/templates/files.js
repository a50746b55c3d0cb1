// From disk, a browser opens a linked file in place of saving it, and won't let a page read it. It
// does load scripts, so a page's folder has one that holds a copy of each file.
const bundles = {};

function saveAs(link, blob) {
  const download = link.download || link.getAttribute("href").split("/").pop();
  Object.assign(document.createElement("a"), {href: URL.createObjectURL(blob), download}).click();
}

async function saveStored(link) {
  const [folder, ...path] = link.getAttribute("href").split("/");
  bundles[folder] ??= new Promise(loaded => {
    const script = Object.assign(document.createElement("script"), {src: `${folder}/files.js`});
    script.onload = script.onerror = () => loaded(script.files ?? {});
    document.head.append(script);
  });
  const packed = (await bundles[folder])[path.join("/")];
  if (!packed) return location.assign(link.href);
  const bytes = new Blob([Uint8Array.from(atob(packed), character => character.charCodeAt(0))]);
  const unpacked = bytes.stream().pipeThrough(new DecompressionStream("gzip"));
  saveAs(link, await new Response(unpacked).blob());
}

document.querySelector("main").addEventListener("click", event => {
  const link = event.target.closest("a[download]");
  if (!link || event.defaultPrevented || location.protocol !== "file:") return;
  event.preventDefault();
  saveStored(link);
});
