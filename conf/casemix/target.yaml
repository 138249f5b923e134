# `data.target=FILE` chooses this: the adducts and energies are that file's, and classes are left as they are.
classes: {}
rare: 10
