# Real MassBank spectra and a natural-product pool. They come with the package.
example: true
