package provider

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform-provider-fabricmgr/internal/api"
)

type tokenResource struct{ managed }

type tokenModel struct {
	ID        types.String `tfsdk:"id"`
	Name      types.String `tfsdk:"name"`
	Role      types.String `tfsdk:"role"`
	Tenant    types.String `tfsdk:"tenant"`
	ExpiresAt types.String `tfsdk:"expires_at"`
	Token     types.String `tfsdk:"token"`
}

func (*tokenResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Description: "A bearer token. Its secret is in the state, so keep that safe. Any change issues a new one.",
		Attributes: map[string]schema.Attribute{
			"id":         stableID,
			"name":       schema.StringAttribute{Required: true, PlanModifiers: replaces},
			"role":       schema.StringAttribute{Required: true, PlanModifiers: replaces},
			"tenant":     schema.StringAttribute{Optional: true, PlanModifiers: replaces, Description: "For the roles tenant and tenant_admin."},
			"expires_at": schema.StringAttribute{Optional: true, PlanModifiers: replaces},
			"token":      schema.StringAttribute{Computed: true, Sensitive: true, Description: "Null after an import."},
		},
	}
}

func (r *tokenResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var plan tokenModel
	if failed(&resp.Diagnostics, req.Plan.Get(ctx, &plan)) {
		return
	}
	body := map[string]*string{
		"name":       plan.Name.ValueStringPointer(),
		"role":       plan.Role.ValueStringPointer(),
		"tenant":     plan.Tenant.ValueStringPointer(),
		"expires_at": plan.ExpiresAt.ValueStringPointer(),
	}
	var issued api.Token
	err := r.client.Do(ctx, api.Request{Method: http.MethodPost, Path: "/tokens", Body: body, Once: true}, &issued)
	if !refused(&resp.Diagnostics, "issue the token", err) {
		plan.ID, plan.Token = types.StringValue(strconv.FormatInt(issued.ID, 10)), types.StringValue(issued.Secret)
		resp.Diagnostics.Append(resp.State.Set(ctx, plan)...)
	}
}

func (r *tokenResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var state tokenModel
	if failed(&resp.Diagnostics, req.State.Get(ctx, &state)) {
		return
	}
	tokens, err := api.List[api.Token](ctx, r.client, "/tokens", url.Values{})
	if refused(&resp.Diagnostics, "list the tokens", err) {
		return
	}
	for _, token := range tokens {
		if strconv.FormatInt(token.ID, 10) != state.ID.ValueString() {
			continue
		}
		state.Name, state.Role = types.StringValue(token.Name), types.StringValue(token.Role)
		if token.Tenant != nil {
			state.Tenant = sameName(state.Tenant, *token.Tenant)
		}
		if token.ExpiresAt != nil {
			state.ExpiresAt = sameTime(state.ExpiresAt, *token.ExpiresAt)
		}
		resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
		return
	}
	resp.State.RemoveResource(ctx)
}

func (*tokenResource) Update(_ context.Context, _ resource.UpdateRequest, resp *resource.UpdateResponse) {
	resp.Diagnostics.AddError("Cannot change a token", "Every attribute of a token replaces it.")
}

func (r *tokenResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var state tokenModel
	if failed(&resp.Diagnostics, req.State.Get(ctx, &state)) {
		return
	}
	err := r.client.Do(ctx, api.Request{Method: http.MethodDelete, Path: api.Path("tokens", state.ID.ValueString())}, nil)
	if !api.Is(err, "not_found") {
		refused(&resp.Diagnostics, "revoke the token", err)
	}
}
