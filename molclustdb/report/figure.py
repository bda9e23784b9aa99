"""An SVG image that a notebook displays, a page embeds, and `save` writes as SVG or PNG."""

import base64
import html
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from molclustdb.config.validation import check_number

FONT_FAMILIES = "Arial, Helvetica, 'Liberation Sans', 'DejaVu Sans', Telex, sans-serif"


@dataclass(frozen=True)
class Figure:
    """`width` and `height` are in pixels, and `body` is the markup inside the `<svg>` element."""

    title: str
    width: int
    height: int
    body: str = field(repr=False)

    @property
    def svg(self) -> str:
        """The complete SVG document."""
        size = f'width="{self.width}" height="{self.height}"'
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {self.width} {self.height}" {size} role="img" '
            f'aria-label="{html.escape(self.title)}" font-family="{FONT_FAMILIES}" font-size="12">'
            f'<rect {size} fill="#fff"/>{self.body}</svg>'
        )

    def to_png(self, scale: float = 3) -> bytes:
        """Rasterise the figure at `scale` times its size."""
        import resvg_py

        scale = check_number("scale", scale, 0.1, 20)
        # RDKit's bundled font is the fallback on a machine that has no fonts installed.
        font_directory = Path(str(find_spec("rdkit").origin)).parent / "Data" / "Fonts"  # type: ignore[union-attr]
        return resvg_py.svg_to_bytes(self.svg, zoom=scale, font_dirs=[str(font_directory)])

    def save(self, out: str | Path, scale: float = 3, *, overwrite: bool = False) -> Path:
        """Write the figure to `out`, which must end in .svg or .png, and return the path. `scale` enlarges a PNG.

        A read-only file is replaced only with `overwrite`.
        """
        from molclustdb.formats.output_files import resolve_output_file_with_extension, write_atomically

        output_file = resolve_output_file_with_extension(out, ("svg", "png"), overwrite)
        content = self.svg.encode() if output_file.format == "svg" else self.to_png(scale)
        with write_atomically(output_file) as stream:
            stream.write(content)
        return output_file.path

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        # Use an <img> element, because notebooks strip inline SVG from untrusted HTML.
        source = base64.b64encode(self.svg.encode()).decode()
        return f'<img alt="{html.escape(self.title)}" src="data:image/svg+xml;base64,{source}" style="max-width:100%">'
