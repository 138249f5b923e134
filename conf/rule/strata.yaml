# Is it better on new chemistry? The deciding stratum must gain and no guard fall, and the gain must not be a prior's
# or bought with `known` molecules.
name: strata   # the rule. Choose it with `rule=`
version: 3   # its version; an earlier one accepts more
blind_share: 0.2   # the share of a gain that a blind control may account for
# the share of a gain that may remain with swapped peaks, if a clear gain is left beyond it. Under `deployment` it
# applies to proposals
swapped_share: 0.4
