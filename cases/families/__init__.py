"""The operators, as data. cases/table.py finds every file here by itself.

A file lists its operators in `OPERATORS`; columns.py is a whole example. A file may instead define
`extended(operator)`, which is applied to every operator and gives some of them a further argument,
as in out.py. Outside families/ and repairs/, nothing in cases/ names an operator.

Each operator has a rule, which gives the shape and layout of its results without any values. A rule
calls `require` for what PyTorch must refuse. It raises Undefined for what PyTorch leaves open, but
only after the `require` calls, because a broken rule counts first. It sets `may_raise` where both
an error and the right result are acceptable.

The rule of a view is a function that has the name and the parameters of the tensor's method, and
that maps the input's layout to the result's. That layout is also the view's reference.
"""

# A worker is healthy if the plainest case of any one of these passes. There are several, because
# the backend may have a bug in any one of them.
HEALTH_CHECKS = ("square", "transpose", "max_pool2d", "avg_pool2d")
