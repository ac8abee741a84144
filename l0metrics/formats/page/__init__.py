"""A recording as one HTML page that works offline."""

from l0metrics.formats.page.write import write_page

__all__ = ["write_page"]
