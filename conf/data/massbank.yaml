# MassBank's own records (a folder, a file or the zip), or MassBank in the competition's columns.
path: ???
