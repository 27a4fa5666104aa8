"""Code that goes into its callers as it is.

Numba would optimise each function and emit its machine code, and do both again in every function
above it. A *part* is only linked. This is the one use of numba's private methods.
"""

from typing import Any

from llvmlite import binding
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class Part(JITCodeLibrary):
    _final_module: Any

    def _optimize_final_module(self) -> None:
        module = self._final_module
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, self._codegen._pass_builder())
        names = [variable.name for variable in module.global_variables]
        if any(name.startswith((".numba.unresolved", "numba.dynamic")) for name in names):
            super()._optimize_final_module()  # numba looks for these in what it emits
            return
        for function in module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = binding.Linkage.linkonce_odr  # kept only where it is used
        # All that is emitted is a place for each function's Python environment.
        places = (f'@"{name}" = common global ptr null' for name in names if "NumbaEnv" in name)
        self._shared_module = module
        self._final_module = binding.parse_assembly("\n".join(places))


class PartCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = Part(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        return super().define_pipelines()


class PartsOnly(event.Listener):
    """While it listens, whatever Python cannot call is compiled as a part, numba's own code too."""

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        options = dispatcher.targetoptions if type(dispatcher) is CPUDispatcher else {}
        if options.get("no_cpython_wrapper") and options.setdefault("no_cfunc_wrapper", True):
            dispatcher._compiler.pipeline_class = PartCompiler

    def on_end(self, ended: Any) -> None:
        pass
