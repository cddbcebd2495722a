"""The routes of Aviz ONES Fabric Manager that tenant automation uses, on top of the same control layer."""
