"""PyTensor Ops, and the compilation of graphs for use inside compiled loops."""
