"""The text that C and CUDA share: scalar code, control flow, and the account of a Program."""
