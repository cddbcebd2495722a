"""All the tenants at once: export them, plan the way to a declaration, and take a plan's steps."""

from collections.abc import Callable

from fabricmgr.client.base import route
from fabricmgr.client.errors import InvalidInput
from fabricmgr.client.tenants import Tenants
from fabricmgr.models.declarations import Declaration, DeclarationPlan, PlannedStep


class Declarations(Tenants):
    def declaration(self) -> Declaration:
        """Every tenant as it is. `fabricmgr.client.tenantfile` writes this as a file, and reads one."""
        return self._get(Declaration, "/declaration")

    def plan_declaration(self, declaration: Declaration, *, prune: bool = False) -> DeclarationPlan:
        """Check a declaration against the site, and list the steps that would make it true. This changes nothing."""
        return self._call(DeclarationPlan, "POST", "/declaration/plan", body=declaration, params={"prune": prune})

    def apply_plan(self, plan: DeclarationPlan, done: Callable[[PlannedStep], None] = lambda _: None) -> None:
        """Take each step that awaits no wipe, in order, and tell `done`. The first that fails raises.

        A tenant that has changed since the plan was made fails as `stale`. Plan again to finish what is left.
        """
        if plan.faults:
            raise InvalidInput(f"This plan cannot be applied: {plan.faults[0].detail}")
        created: dict[str, str] = {}
        for step in (step for step in plan.steps if not step.awaits_wipe):
            etag = step.etag or created.get(step.tenant)
            if step.action == "create":
                created[step.tenant] = self.create_tenant(step.tenant, **step.fields).etag
            elif step.action == "delete":
                self.delete_tenant(step.tenant, force=True, if_match=etag)
            elif step.holdings:
                body = step.holdings.model_dump(mode="json", exclude_none=True) | {"fields": step.fields or None}
                self._change("PUT", route("tenants", step.tenant, "gpus"), body, if_match=etag)
            else:
                self.update_tenant(step.tenant, if_match=etag, **step.fields)
            done(step)
