"""Float32 kernels for CPUs, where a compiler would take longer than it saves."""
