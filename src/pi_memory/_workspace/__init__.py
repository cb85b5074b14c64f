"""What every other package stands on: settings, paths, projects, files, local state, logs and jobs."""
