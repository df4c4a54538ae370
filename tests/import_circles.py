"""An import-linter contract: no module imports itself, by any chain of imports.

The built-in `acyclic_siblings` contract compares whole packages, and so misses a circle between a
package's `__init__` and its own modules.
"""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, output


class NoCircles(Contract):
    def check(self, graph, verbose):
        imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"circle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" imports\n".join(check.metadata["circle"]))
