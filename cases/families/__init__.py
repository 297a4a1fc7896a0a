"""Each file here lists its operators in `OPERATORS`. No other part of cases/ names one.

A file with `extended(operator)` instead gives the operators of several families a further argument.
"""

# Any one of these will do as a sign of health, since each may itself be what is at fault.
HEALTH_CHECKS = ("square", "transpose", "max_pool2d", "avg_pool2d")
