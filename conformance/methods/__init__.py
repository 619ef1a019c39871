"""The methods, against closed forms and on hard inputs."""
