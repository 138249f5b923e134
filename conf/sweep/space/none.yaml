# For a space that is given on the command line.
{}
