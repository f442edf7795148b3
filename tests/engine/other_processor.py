"""Run the main loops as compiled for a generic processor, and compile them again for Arm."""

import sys

import llvmlite.binding as llvm
import numpy as np
from numba.core.codegen import CPUCodeLibrary

import roughsig as rs


def results():
    paths = np.random.default_rng(0).normal(size=(11, 90, 3)).cumsum(axis=1) / 15
    found = [
        rs.SignatureKernel(rs.RBF(1.0)).gram(paths),
        rs.SignatureKernel()(paths[0], paths[1]),
        rs.SignatureKernel(weights=[1, 2, 3], solver=rs.LogPDE(2, 9)).gram(paths),
        rs.SignatureKernel(solver=rs.LogPDE(2, 9)).gram(paths),
        rs.logsignature(paths, 3),
        rs.RandomizedSignature(3, 20, seed=0)(paths),
    ]
    return np.concatenate([np.ravel(each) for each in found])


def for_arm(source):
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return machine.emit_assembly(module)


if __name__ == "__main__":
    sources, add = [], CPUCodeLibrary.add_ir_module  # the code as Numba emits it, for no one target

    def keep(library, module):
        sources.append(str(module))
        add(library, module)

    CPUCodeLibrary.add_ir_module = keep
    np.save(sys.argv[1], results())
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    on_lanes = [source for source in sources if "<4 x double>" in source]
    print(len(on_lanes), sum("fmla" in for_arm(source) for source in on_lanes))
