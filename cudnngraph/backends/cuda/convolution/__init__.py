"""The three passes of a group of convolutions.

problem     one convolution, as an engine is asked for it
forms       the ways to turn a group into such problems
filters     weights into packed filters, and gradients back
passes      a pass in a given form, as actions
region      the same under a mask
direct      our own convolution kernels
describing  a problem in the terms of cuDNN
engines     what can run a problem: cuDNN's two APIs, and those kernels
catalogue   the tuner's candidates: a form, and an engine for each of its problems
"""
