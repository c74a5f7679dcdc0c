"""Ray: start-up, the actor pool and the bounded task map. Ray is imported only when work needs it."""
