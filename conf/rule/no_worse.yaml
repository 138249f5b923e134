# For refactors, speed-ups and new library versions: a loss of rule.margin or more is ruled out.
# It moves no title. Its `champion` is the default rule's, so that small losses cannot add up.
name: no_worse
version: 1
