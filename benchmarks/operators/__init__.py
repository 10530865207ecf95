"""The operators of examples/operators against the hand-written kernels that DeepSeek and TileLang ship."""
