"""Methods that predict from the rows near a query.

points      training rows with equal ones merged, and what is left of them without a row
tree        the layout that every search and sum runs over
shortlist   float32 kernels that find a superset of the nearest points
neighbours  the exact search: picks a kernel, and lets float64 decide
knn         votes and planes over neighbour lists, for every k
planes      weighted planes through those neighbours; `kriging` fits radial terms to them
sums        kernel-weighted sums over the tree; `expansion` is its shortcut for one column
smoother    kernel regression from those sums, for every bandwidth
bandwidth   bandwidths and column scales by leave-one-out error
knn_tuning  the same for k, and its path
"""
