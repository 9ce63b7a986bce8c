"""`opdock-webnn export`: a model as an ES module, its weights, and a page that checks it."""
