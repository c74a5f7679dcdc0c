"""The fish paper's descriptors: local ternary patterns, Fisher vectors and sparse codes."""
