"""Why a publish did not put the app live."""


class PublishInProgress(Exception):
    """Somebody else is publishing this project. Nothing is wrong: follow their build."""

    def __init__(self, deployment_id: int) -> None:
        super().__init__(f"deployment {deployment_id} is being published")
        self.deployment_id = deployment_id


class SlugTaken(Exception):
    """Another project has this slug."""

    def __init__(self, slug: str) -> None:
        super().__init__(f"the name {slug!r} is taken; choose another")


class PublishFailed(Exception):
    """This caller ran the build, and it did not go live."""

    def __init__(self, deployment_id: int, error: str) -> None:
        super().__init__(error)
        self.deployment_id = deployment_id
