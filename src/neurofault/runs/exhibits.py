def collect(subject, ranking, suite):
    return {}
