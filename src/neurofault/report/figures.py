def figures(result, exhibits):
    return {}
