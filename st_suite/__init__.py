"""The regression suite: the 21 ST kernels, the product kernels, their hand-written twins and the runner."""
