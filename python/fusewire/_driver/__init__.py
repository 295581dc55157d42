"""Takes a graph of Dynamo's through AOTAutograd, the importer and the C++ compiler."""
