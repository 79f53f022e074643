"""Thin bindings to NVIDIA's libraries. They know nothing of networks, and load nothing when imported.

loading     finds the libraries, or says what to install
lifetime    frees resources when their owners are collected
driver      devices, streams, events, memory, kernels and captured graphs
nvrtc       CUDA C++ to a cubin
cudnn_abi   cuDNN's constants, structs and signatures
cudnn       its handle and status codes
problem     tensors and convolutions, as both of its APIs take them
legacy      its perf-search API: Find, the v7 heuristics and the three passes
descriptor  the graph API's attribute get and set
operations  what an operation graph is made of
plans       its graph API: heuristics, engine configs and execution plans

A device pointer is a plain int, so whoever uses one must keep its `DeviceMemory` alive.
"""
