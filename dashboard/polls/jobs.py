from dashboard.jobs import Job

JOBS: list[Job] = []
