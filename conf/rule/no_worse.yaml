# Does a refactor or a speed-up do no harm? A loss of `rule.margin` or more must be ruled out. It makes no champion,
# and its `champion` is the default rule's, so that small losses cannot add up.
name: no_worse
version: 1
