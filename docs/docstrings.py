"""For the site's reference: list the public names, and show their examples as code."""

from typing import Any

import griffe


class PublicNames(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **others: Any) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")

    def on_package(self, *, pkg: griffe.Module, **others: Any) -> None:
        """They are imported lazily, so only the stub file names them."""
        import weber_mi

        pkg.exports = list(weber_mi.__all__)
